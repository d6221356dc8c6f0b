# A parameter of a test is the solution's variable or function of that name. The agent never sees this file.
import pandas as pd


def test_the_file(revenue, best_region):
    assert revenue(pd.read_csv("input/orders.csv")) == {"north": 32.0, "south": 45.0}
    assert best_region == "south"


def test_orders_that_the_agent_has_not_seen(revenue):
    orders = pd.DataFrame({"region": ["east", "west", "east"], "units": [2, None, 1], "price": [1.5, 9.0, 4.0]})
    assert revenue(orders) == {"east": 7.0}
