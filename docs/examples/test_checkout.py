from stream import Client, Reporter

pytest_plugins = ["stream.testing"]


def test_a_failing_processor_is_avoided(betastream):
    with Reporter(betastream.kafka, betastream.topic) as reporter:
        for _ in range(50):
            reporter.reward("north", True)
            reporter.reward("south", False)
    betastream.catch_up()
    assert Client(betastream.redis, betastream.namespace).choose().item == "north"
