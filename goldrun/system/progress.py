"""Provides the logger through which stages say what they are doing.

A record may carry `case` (the case that starts), `stage` (routine), `ended` (that stage is over), `until` (it holds
until that has ended), `lasting` (it should stay on the screen) or `finished` (the case has ended).
"""

import logging

log = logging.getLogger("goldrun.progress")
