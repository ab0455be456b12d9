"""The machine and the process: CPU, memory, workers, progress, flag values and optional libraries.

Every command imports these modules, so they import third-party libraries only inside functions.
"""
