"""The BSGP compiler (Hou, Zhou and Guo 2008). A function passes through these modules, in this order:

`lowering` (Python to `tree`), `variables`, `splitting`, `numbers` (types), `emitting` and `execution`.
"""
