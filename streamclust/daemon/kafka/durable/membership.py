"""An instance's place in a consumer group, through which Kafka says which engines it runs."""

from consumers.kafka.client import Group, KafkaError, Membership


class GroupMember:
    def __init__(self, group: Group, patience: float) -> None:
        """`patience` is how many seconds a rebalance may take."""
        self.group, self._patience = group, patience
        self.partitions: frozenset[int] = frozenset()  # As of `take`.
        self.kept = self.partitions  # Those of them held without a break since.
        self._member: str | None = None

    def take(self) -> frozenset[int]:
        """Take the partitions dealt now. Returns those held without a break since the last time."""
        membership = self._poll()
        kept = self.kept if membership.member == self._member else frozenset()
        self.partitions = self.kept = membership.partitions
        self._member = membership.member
        return kept

    def confirm(self) -> Membership:
        """Proof that nobody else has had the partitions, though some may be on their way."""
        membership = self._poll()
        if membership.member != self._member:
            raise KafkaError("this instance was silent for too long, and has lost its place")
        return membership

    def is_unchanged(self) -> bool:
        return self.confirm().partitions == self.partitions == self.kept

    def _poll(self) -> Membership:
        membership = self.group.poll(self._patience)
        if membership is None:
            raise KafkaError("Kafka, while joining the group: no answer in time")
        self.kept &= membership.partitions - membership.revoked
        return membership
