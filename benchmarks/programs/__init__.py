"""Programs that the suites run as subprocesses, where no installed command suffices."""
