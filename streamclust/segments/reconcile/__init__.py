"""The reconcile: a full fit to the retained sessions, which corrects what was learnt online.

- `job.py`: the entry point, which expires old sessions, fits and describes.
- `population.py`: the sessions that the segments are fitted to.
- `refit.py`: fits the segments.
- `actions.py`: chooses the events that segments are told apart by.
- `fitting.py`: runs the clustering method, with `segment_count.py` and `radius.py`.
- `interests.py`: fits the interests, with `section_fitting.py` and `folder_tree.py`.
- `chance.py`: fits the chance of converting, with `logistic.py` and `tracking.py`.
- `lineage.py`: gives the new clusters the ids of the old ones.

It may import the layers below, and the rest of `segments` except the learner, which imports it.
"""
