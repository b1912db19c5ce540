"""Delivers a Plan, through a target's writer or its calls, and settles what came of it."""

from .calling import Calls
from .courier import Courier
from .writing import Writes


def deliver(courier: Courier) -> None:
    settlement = courier.settlement
    log = courier.log
    delivery = (Calls if courier.opened.target.traits.calls else Writes)(courier)
    settlement.begin()
    try:
        delivery.write_all()
        courier.limits.check(settlement.counts)
        delivery.prepare()
    except Exception:
        # An interrupt is not caught: its keys simply stay in doubt.
        delivery.abandon()
        if delivery.commits_batches:
            settlement.stop_short()
            (log.store if settlement.has_doubts and courier.opened.table else log.confirm)()
        else:
            settlement.roll_back()
            log.abandon()
        raise
    else:
        settlement.finish(delivery.commit())
        log.confirm()
    finally:
        delivery.close()
