"""Replace the running supervisor with the installed release, in the same process.

1. Preflight check (`preflight.py`). The installed release runs the present settings in another process. From
   here to the exec no setting can change.
2. Export (`Lifecycle.export`). Work in flight ends, and each component adds its part to an `UpgradeState`.
   Signals wait from here until step 5, and so does a reload that a SIGHUP asked for during the check.
3. Exec (`component.py`). The state travels by descriptor (`state.py`).
4. Takeover (`takeover.py`). The new supervisor adopts the old processes, and replaces the keeper.
5. Ready. The new workers serve, and the old ones pass their clients on or see them out.

After a failure up to the exec, the running release carries on. A failure after it stops the pooler, so the
check must load all that a start does.
"""
