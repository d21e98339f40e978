"""The model of the counts that the policy and the verdicts share."""
