"""The reconcile: a full fit to the retained sessions, which corrects what was learnt online.

- `job.py`: the entry point, which expires old sessions, fits and describes.
- `refit.py`: fits the segments and the interests.
- `actions.py`: chooses the events that segments are told apart by.
- `fitting.py`: runs the clustering method, with `segment_count.py` and `radius.py`.
- `lineage.py`: gives the new clusters the ids of the old ones.

It may import the layers below, and the rest of `segments` except the learner, which imports it.
"""
