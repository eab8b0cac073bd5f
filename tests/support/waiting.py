import asyncio


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


def finish(steps):
    """Run a generator of steps to its end, and return its result."""
    result = None
    try:
        while True:
            batched = steps.send(result)
            result = batched.call([batched.argument])[0] if batched else None
    except StopIteration as end:
        return end.value
