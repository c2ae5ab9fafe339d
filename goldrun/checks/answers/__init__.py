"""Reads outputs as answers, such as classes, boxes or text, and compares the device's with the golden's."""
