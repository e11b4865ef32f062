"""DM for programs: writes go through the relay, and reads go straight to the service."""
