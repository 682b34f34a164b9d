"""Admission, grading, rollouts, the audit and hardening."""
