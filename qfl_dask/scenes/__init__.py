"""Scene classification with learned quaternion features (Risojević and Babić)."""
