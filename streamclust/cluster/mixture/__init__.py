"""A mixture of multinomials over sets of pages. Each of its components is an interest.

- `fit`: the fixed and the online mixture, and `fit_mixture`. Start here.
- `search`: chooses the interests and their number.
- `multinomials`: the kernels that infer and count.
- `stream`: a mixture that refits itself, for the estimators.

It imports only the rest of `cluster`, `state` and `columns`.
"""
