import pandas as pd


def revenue(orders):
    sold = orders.dropna(subset="units")
    return (sold["units"] * sold["price"]).groupby(sold["region"]).sum().to_dict()


best_region = pd.Series(revenue(pd.read_csv("input/orders.csv"))).idxmax()
