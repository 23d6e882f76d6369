"""From a graph to the text of a spec: names, then scopes and branches, then blocks, then lines."""
