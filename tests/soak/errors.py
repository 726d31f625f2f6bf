"""What a client's error is a symptom of."""

from tests.soak.journal import Symptom

_BY_SQLSTATE = {
    **dict.fromkeys(["08006", "57P01", "57P02", "57P05", "25P03"], Symptom.LOST),
    **dict.fromkeys(["53300", "53400", "57P03"], Symptom.GAVE_UP),
    **dict.fromkeys(["0A000", "54000"], Symptom.REFUSED),
    "57014": Symptom.TIMED_OUT,
    "25006": Symptom.READ_ONLY,
}
# libpq's own errors have no SQLSTATE, and it shows none during a login.
_ENDINGS = (
    "closed the connection",
    "connection is closed",
    "connection is lost",
    "connection has been closed",
    "Connection reset",
    "Broken pipe",
    "EOF detected",
    "unexpected eof",
    "no connection to the server",
    "terminating connection",
)
_REFUSALS = (
    "Connection refused",
    "No such file",
    "too many c",
    "shutting down",
    "starting up",
    "not accepting connections",
    "timed out",
    "due to timeout",
    "is up to check",
    "requires SSL",
    "does not support SSL",
    "lost the connection",
    "canceling statement",
    "error response during SSL exchange",
    "unexpected response from server",  # libpq's words for any refusal of a cancel request's connection
)


def symptom_of(sqlstate, text=""):
    """None for what no fault may cause."""
    if sqlstate:
        return _BY_SQLSTATE.get(sqlstate)
    return Symptom.LOST if any(part in text for part in _ENDINGS) else None


def symptom_of_login(text):
    if "could not look up" in text:
        return Symptom.NO_LOOK_UP
    return Symptom.NO_LOGIN if any(part in text for part in (*_ENDINGS, *_REFUSALS)) else None


def says_it_did_not_run(error):
    """As an ERROR does. After a FATAL or a lost connection, a commit may have happened."""
    return error.diag.severity_nonlocalized == "ERROR"
