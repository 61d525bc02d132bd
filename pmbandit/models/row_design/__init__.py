"""The linear predictor of a ready-made row model, from a formula and a sample of visitors.

``terms.read_terms`` and ``layout.lay_out`` give a ``RowDesign``. That holds only numbers and names,
so that a saved agent can build its model again without running anything from the file.
"""
