"""Running a network over many inputs: choosing a backend, and reporting or saving the results."""
