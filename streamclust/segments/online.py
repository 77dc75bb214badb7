"""What is learnt from one reconcile to the next: the leaves of the CF-tree, and groups of pages."""

from dataclasses import dataclass, replace

from streamclust.cluster.cftree import CFTree
from streamclust.cluster.mixture.fit import OnlineMixture
from streamclust.columns.strings import Strings
from streamclust.columns.vocabulary import Vocabulary
from streamclust.segments.labelling.interests import without_common
from streamclust.segments.model import Model
from streamclust.segments.retained import SessionTable
from streamclust.sessions.batch import Sessions
from streamclust.sessions.features import non_bounces
from streamclust.state.encoding import State

_GROWTH = 0.25  # Between reconciles, interests learn this share of the sessions fitted on.


@dataclass(frozen=True)
class OnlineLearning:
    """Without a tree it learns nothing, and the Model stays as it is until the next reconcile."""

    tree: CFTree | None = None
    mixture: OnlineMixture | None = None  # Sections need none, as they place a page by its folder.

    @staticmethod
    def start(model: Model, tree: CFTree | None, pages: Vocabulary) -> OnlineLearning:
        if tree is not None and model.interests and (mixture := model.interests.online(pages)):
            return OnlineLearning(tree, OnlineMixture(mixture))
        return OnlineLearning(tree)

    def learn(self, model: Model, sessions: Sessions, table: SessionTable, first_row: int) -> None:
        """The sessions must be in the retained `table` already, in its rows from `first_row` on."""
        if model.behaviour and self.tree is not None:
            space, chosen = model.behaviour.space, non_bounces(sessions.features)
            features = space.traits.features_of(sessions)
            self.tree.insert(space.points(sessions.rows, features, chosen))
        if self.mixture is not None:
            # Only so many are learnt, so that a flood cannot outweigh what the reconcile saw.
            room = max(int(model.fitted_on * (1 + _GROWTH)) - first_row, 0)
            offsets = table.page_offsets[first_row : first_row + min(len(sessions), room) + 1]
            pages = without_common(table.pages[offsets[0] : offsets[-1]], table.page_names)
            self.mixture.learn(offsets - offsets[0], pages)

    def applied_to(self, model: Model, page_names: Strings) -> Model:
        """The Model with all that has been learnt."""
        assert model.behaviour is not None
        assert self.tree is not None
        behaviour = model.behaviour.with_leaves(self.tree.leaves.means, self.tree.threshold)
        interests = model.interests
        if interests and self.mixture:
            interests = interests.with_mixture(self.mixture.mixture, page_names)
        return replace(model, behaviour=behaviour, interests=interests)

    def to_state(self) -> State:
        return {
            "tree": None if self.tree is None else self.tree.to_state(),
            "mixture": None if self.mixture is None else self.mixture.to_state(),
        }

    @staticmethod
    def from_state(state: State) -> OnlineLearning:
        tree = state["tree"] and CFTree.from_state(state["tree"])
        return OnlineLearning(tree, state["mixture"] and OnlineMixture.from_state(state["mixture"]))
