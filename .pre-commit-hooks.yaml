- id: cnnspec-check
  name: cnnspec check
  description: Check the shapes and budgets of every model that git tracks.
  entry: cnnspec check --tracked --quiet
  language: python
  # A change to a library can break a model that did not change, and pre-commit never passes a deleted file.
  pass_filenames: false
  always_run: true

- id: cnnspec-fmt
  name: cnnspec fmt
  description: Give specs the canonical layout.
  entry: cnnspec fmt
  language: python
  files: (?i)\.cnn$
  require_serial: true
