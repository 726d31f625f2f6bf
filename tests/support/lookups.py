"""Unnamed statements as drivers send them."""

from tests.support.messages import SYNC, bind, describe_portal, execute, parse

ADMITTED_AFTER = 17  # runs on one connection, by which a lookup is cached and has its generic plan


def once(sql, *values, types=()):
    return parse(sql, types=types) + bind("", *values) + describe_portal() + execute() + SYNC
