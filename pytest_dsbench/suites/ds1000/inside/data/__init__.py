"""Results as data: how values travel from the solution's process to the checker's.

A value is JSON, with its bytes beside it. All but plain scalars are written ``[tag, *parts]``. A module here has a
function that takes values apart, on the solution's side, and builders by tag, which run on the checker's. The solution
can send anything, so a builder calls only constructors that check their arguments.
"""
