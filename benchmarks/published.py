"""Published figures, in percent, for the patterns in the order of ``PATTERNS``."""

NELL, FB237, FB15K = "NELL-betae", "FB15k-237-betae", "FB15k-betae"

# A method, what it learns from, and Avg_e / Avg_n on each graph. docs/results.md has the sources.
BEST = [
    ("Var2Vec", "training facts", "30.1 / 7.5", "23.4 / 6.4", "51.0 / 18.9"),
    ("LMPNN", "training queries", "30.1 / 7.9", "24.1 / 7.8", ""),
    ("GNN-QE", "training queries", "28.9", "26.8", "72.8"),
    ("QTO", "training facts", "", "33.5", "74.1"),
    ("UltraQuery", "FB15k-237's training queries", "", "", "76.4 / 56.7"),
]

# MRR from Wang, Chen and Cuenca Grau (2023), at dim 2000: Avg_e, Avg_n, then each pattern.
TABLE_3 = {
    (NELL, "var2vec"): "30.1 7.5 60.8 18.0 11.9 42.2 52.2 22.7 30.9 19.2 12.2 6.8 8.8 10.6 5.4 5.9",
    (NELL, "cqd-co"): "28.8 - 60.8 18.3 13.2 41.0 41.5 22.5 30.3 17.6 13.7",
    (FB237, "var2vec"): "23.4 6.4 46.7 10.8 8.4 33.5 46.5 16.3 22.5 16.6 8.8 5.4 10.5 6.2 4.4 5.3",
    (FB237, "cqd-co"): "21.8 - 46.7 9.5 6.3 31.2 40.6 23.6 16.0 14.5 8.2",
    (
        FB15K,
        "var2vec",
    ): "51.0 18.9 89.4 26.0 16.6 79.0 82.6 34.2 46.0 62.8 22.1 23.6 31.4 9.8 9.8 19.7",
    (FB15K, "cqd-co"): "48.6 - 89.4 27.5 15.0 76.9 80.8 35.1 46.4 42.7 23.5",
}
TABLE_4_DISTMULT = {
    NELL: "28.1 - 58.6 13.9 10.3 40.7 51.0 18.9 28.9 18.7 11.5",
    FB237: "21.6 - 45.4 8.0 6.6 31.5 44.0 13.2 21.0 16.2 8.1",
    FB15K: "41.8 - 73.4 17.6 15.4 60.5 68.8 30.1 39.5 50.5 20.5",
}
TABLE_5_GODEL = {
    NELL: "25.9 - 60.8 18.0 7.1 39.7 46.4 15.8 13.8 19.9 11.3",
    FB237: "19.4 - 46.7 8.8 6.9 30.9 39.6 11.5 6.7 17.2 6.5",
    FB15K: "45.0 - 89.4 16.8 11.4 80.5 84.1 21.8 10.5 74.1 16.4",
}
TABLE_6 = {  # on FB15k, with the minutes of training
    "matrix": ("51.0 - 89.4 26.0 16.6 79.0 82.6 34.2 46.0 62.8 22.1", 86),
    "mlp2": ("50.4 - 89.8 26.3 16.6 77.8 79.6 34.5 44.5 61.7 22.8", 248),
    "mlp3": ("51.0 - 90.9 25.4 16.3 80.5 83.0 35.1 44.2 63.0 20.8", 539),
}
FIGURE_4 = {"var2vec": 1, "cqd-co": 12, "cqd-beam": 46}  # inference time on FB15k, relative

# Hits@3 from Arakelyan et al. (2021), at dim 2000, on the Query2box queries.
CQD = {
    ("FB15k-237-q2b", "cqd-beam"): "29.0 - 51.2 27.9 21.9 35.2 45.7 12.9 24.9 28.4 12.8",
    ("FB15k-237-q2b", "cqd-co"): "27.2 - 51.2 21.3 13.1 35.2 45.7 14.6 22.2 28.1 13.2",
}
