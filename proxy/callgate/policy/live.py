"""The policy in force, which a reload replaces."""

from collections.abc import Mapping

from callgate.policy.policy import Policy
from callgate.policy.secrets import Secrets


class LivePolicy:
    def __init__(self, policy: Policy, environ: Mapping[str, str]) -> None:
        self.policy = policy
        self.secrets = Secrets(policy.file, environ)

    def replace(self, policy: Policy, secrets: Secrets) -> None:
        self.policy, self.secrets = policy, secrets
