"""The errors that a user can mend. Each message is one line that names the cause."""


class RaywyckError(Exception):
    """Base class: the command line prints these without a traceback."""


class InputError(RaywyckError):
    """A file, row, gene or structure cannot be used."""


class SettingsError(RaywyckError):
    """A setting is wrong, or conflicts with another setting or with finished work."""
