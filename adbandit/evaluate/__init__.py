"""What other ways of choosing ads would have earned, judged from a log of ads shown."""
