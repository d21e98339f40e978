"""Tokens for Amazon MSK, signed by AWS's own library with the IAM credentials that it finds."""

from dataclasses import dataclass
from http import HTTPStatus

from pydantic import SecretStr

from schemas.errors import UnavailableError, UserError
from schemas.settings.tokens.source import Token

_LOGIN = "The IAM login to Kafka"


@dataclass(frozen=True)
class MskSigner:
    region: str

    def issue(self) -> Token:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
            from botocore import exceptions as aws
        except ImportError:
            raise UserError(
                "ADBANDIT_KAFKA_SASL_MECHANISM is AWS_MSK_IAM, whose signer is not installed: "
                "install adbandit with its [msk] extra"
            ) from None
        try:
            value, expires_ms = MSKAuthTokenProvider.generate_auth_token(self.region)
        except AttributeError:
            # The signer does not check that it has found credentials before it reads them.
            raise UserError(
                f"{_LOGIN} found no AWS credentials: give this machine or pod a role, "
                "or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None
        except (aws.ConnectionError, aws.HTTPClientError, aws.CredentialRetrievalError) as error:
            raise UnavailableError(f"{_LOGIN} cannot fetch its credentials: {error}") from None
        except aws.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            kind = UserError if status < HTTPStatus.INTERNAL_SERVER_ERROR else UnavailableError
            raise kind(f"{_LOGIN} was given no credentials: {error}") from None
        except (aws.BotoCoreError, OSError, ValueError) as error:
            raise UserError(f"{_LOGIN} cannot use its credentials: {error}") from None
        return Token(SecretStr(value), expires_ms / 1000)
