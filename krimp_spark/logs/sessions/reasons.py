"""Why a line is no page view. Lines and rows carry a reason as its place in this list, with 0 for none."""

from enum import IntEnum


class Reason(IntEnum):
    """Where several apply to a line, the first counts."""

    NONE, BLANK, COMMENT, OUTSIDE, SUB_REQUEST, METHOD, UPGRADE, ERROR, FORM_POST, REDIRECT = range(10)
    IGNORED, PREFETCH, HEALTH_CHECK, FEED, MEDIA, ASSET, DOWNLOAD, FRAME, RANGE, BACKGROUND = range(10, 20)
    ROBOT, PROGRAM, DUPLICATE, TOO_FAST, IMPUTED_ROBOT = range(20, 25)

    @property
    def label(self) -> str:
        """As manifests and reports give it."""
        return _LABELS.get(self, self.name.lower().replace("_", " "))


_LABELS = {
    Reason.OUTSIDE: "outside the window",
    Reason.SUB_REQUEST: "sub-request",
    Reason.METHOD: "not GET or POST",
    Reason.UPGRADE: "protocol upgrade",
    Reason.ERROR: "error status",
    Reason.FORM_POST: "form post that redirects",
    Reason.IGNORED: "ignored path",
    Reason.RANGE: "range request",
    Reason.BACKGROUND: "background call",
    Reason.TOO_FAST: "robot by its rate",
    Reason.IMPUTED_ROBOT: "robot by imputation",
}
