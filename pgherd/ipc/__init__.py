"""What the supervisor shares with its C processes: records, mailboxes, snapshots and the scoreboard."""
