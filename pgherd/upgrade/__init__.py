"""Replace the running supervisor with the installed release, in the same process.

1. Trial (`trial.py`). The installed release runs the present settings in another process. From here to the
   exec no setting can change.
2. Export (`Supervisor.export`). Work in flight ends, and each component adds its state to a `Handover`.
   Signals wait from here until step 5, and so does a reload that a SIGHUP asked for during the trial.
3. Exec (`component.py`). The handover travels by descriptor (`parcel.py`).
4. Succession (`../succession.py`). The new supervisor adopts the old processes, and replaces the keeper.
5. Ready. The new workers serve, and the old ones send their clients to them as these fall idle.

After a failure up to the exec, the running release carries on. A failure after it stops the pooler, so the
trial must load all that a start does.
"""
