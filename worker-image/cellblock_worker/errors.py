"""What a host request can raise."""


class RequestFailed(Exception):
    """A host request did not work. The program may handle this."""


class Denied(BaseException):
    """Policy or budget refuses a host request. It ends the cell, whatever the cell catches."""
