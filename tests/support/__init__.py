"""Stand-ins and other material that several tests share."""
