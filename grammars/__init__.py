"""The grammar of the `.zoo` language, installed as `nndsl.grammars`."""
