"""The clustering methods as scikit-learn estimators, which `streamclust` exports.

- `numeric`, `birch`, `density`: the estimators for points.
- `rough`, `interests`: the estimators for transactions, which are sets of items.
- `base`, `locking`, `validation`, `transactions`: what they share.

The algorithms themselves are in `cluster`, and the river clusterers in `streamclust.online`. This
package imports only `cluster` and `columns`.
"""
