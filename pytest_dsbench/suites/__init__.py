"""The benchmarks, one package each. ``core/registry.py`` lists them."""
