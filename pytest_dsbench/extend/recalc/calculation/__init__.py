"""The parts of ``recalc``: they read a workbook, restate its formulas for the engine, and check what it calculates."""
