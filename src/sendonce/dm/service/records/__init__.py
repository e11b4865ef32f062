"""What the service keeps, and its rules. Each function runs inside one transaction."""
