"""The batch losses beside their peers, forward and backward.

    python benchmarks/loss.py [all] [widths] [rules] [shapes] [memory] [--device cuda] [--bfloat16]

Every contestant gets the same unit rows with shuffled labels, and must give the same loss.
"""

import argparse
import subprocess
import sys

import torch
from pytorch_metric_learning import distances, losses, miners, reducers
from timing import figure, header, peak_bytes, race, row

import tercet

MARGIN = 0.2


def make_batch(count, images, size, device, dtype):
    """`images` rows for each identity, or a long tail of sizes if that is None."""
    generator = torch.Generator().manual_seed(count)
    rows = torch.nn.functional.normalize(torch.randn(count, size, generator=generator))
    if images is None:
        labels = torch.multinomial(
            1 / torch.arange(1, count // 4), count, True, generator=generator
        )
    else:
        labels = (torch.arange(count) // images)[torch.randperm(count, generator=generator)]
    return rows.to(device, dtype).requires_grad_(), labels.to(device)


def dense(rule, rows, same, positives):
    """What an expert writes for batches of equal classes, with the masks made beforehand."""
    norms = rows.square().sum(1)
    d = (norms[:, None] + norms - 2 * rows @ rows.T).float()
    if rule == "contrastive":
        return torch.where(same, d, (MARGIN - d).relu()).sum() / (len(d) * (len(d) - 1))
    near, far = d.gather(1, positives), d.masked_fill(same, torch.inf)
    if rule == "hard":
        terms = (near.amax(1) - far.amin(1) + MARGIN).relu()
    elif rule == "nearest-farther":
        with torch.no_grad():
            beyond, picks = far[:, None].where(far[:, None] > near[:, :, None], torch.inf).min(2)
            picks = picks.where(beyond < torch.inf, d.masked_fill(same, -1).argmax(1, keepdim=True))
        terms = (near - d.gather(1, picks) + MARGIN).relu()
    else:
        terms = (near[:, :, None] - far[:, None] + MARGIN).relu()
        if rule == "semihard":
            terms = terms * (terms <= MARGIN)
    return terms.sum() / (terms > 0).sum().clamp(min=1)


def metric_learning(rule):
    distance = distances.LpDistance(power=2, normalize_embeddings=False)
    if rule == "contrastive":
        pairs = losses.ContrastiveLoss(0, MARGIN, distance=distance, reducer=reducers.SumReducer())
        return lambda rows, labels: pairs(rows, labels) / (len(rows) * (len(rows) - 1))
    loss = losses.TripletMarginLoss(MARGIN, distance=distance)
    miner = {
        "all": lambda rows, labels: None,
        "hard": miners.BatchHardMiner(distance=distance),
        "semihard": miners.TripletMarginMiner(MARGIN, "semihard", distance=distance),
    }[rule]
    return lambda rows, labels: loss(rows, labels, miner(rows, labels))


def compare(options, rule, count, images, size=128):
    dtype = torch.bfloat16 if options.bfloat16 else torch.float32
    rows, labels = make_batch(count, images, size, options.device, dtype)
    ours = (
        tercet.ContrastiveLoss(MARGIN)
        if rule == "contrastive"
        else tercet.TripletLoss(MARGIN, rule)
    )
    entrants = {"tercet": lambda: ours(rows, labels)}
    triplets = count**2 * (images or count // 16)
    if rule in ("hard", "contrastive") or (rule != "nearest-farther" and triplets < 2e8):
        peer = metric_learning(rule)
        entrants["pml"] = lambda: peer(rows, labels)
    if images:
        same = labels[:, None] == labels
        positives = same.clone().fill_diagonal_(False).nonzero()[:, 1].view(count, -1)
        if triplets < 3e8 or rule in ("hard", "contrastive") or options.device == "cuda":
            entrants["dense"] = lambda: dense(rule, rows, same, positives)
        torch.compiler.reset()
        compiled = torch.compile(dense, dynamic=False)
        entrants["compiled"] = lambda: compiled(rule, rows, same, positives)

    def step(name):
        def run():
            rows.grad = None
            loss = entrants[name]()
            loss.backward()
            values[name] = loss

        return run

    values, plain, room = {}, rows.detach(), rows.new_empty(count, count)
    contestants = {name: step(name) for name in entrants} | {
        "bare": lambda: torch.mm(plain, plain.T, out=room)
    }
    wait = torch.cuda.synchronize if options.device == "cuda" else lambda: None
    times = race(contestants, options.seconds, wait)
    for name, value in values.items():
        tolerance = 5e-2 if options.bfloat16 else 1e-3
        assert abs(value - values["tercet"]) <= tolerance * values["tercet"], (name, values)

    def lead(*names):
        found = [times[name] for name in names if name in times]
        return f"{figure(min(found) / times['tercet'])}×" if found else ""

    columns = ("tercet", "pml", "dense", "compiled", "bare")
    milliseconds = [figure(times[name] * 1e3) if name in times else "" for name in columns]
    case = f"{count:,}", images or "long tail", f"{size:,}"
    products = figure(times["tercet"] / times["bare"])
    row(f"`{rule}`", *case, *milliseconds, products, lead("pml"), lead("dense", "compiled"))


def peak_memory(count, images, rule, device, dtype):
    """Print a step's time, and its peak memory beyond the inputs. It needs a new process."""
    tercet.batch_triplet_loss(*make_batch(256, 4, 128, device, dtype), mining=rule).backward()
    rows, labels = make_batch(count, images, 128, device, dtype)

    peak = torch.cuda.max_memory_allocated if device == "cuda" else peak_bytes

    def step():
        tercet.batch_triplet_loss(rows, labels, mining=rule).backward()

    before = peak()
    taken = race({"": step}, 0.1, torch.cuda.synchronize if device == "cuda" else lambda: None)[""]
    row(
        f"`{rule}`",
        f"{count:,}",
        f"{images:,}",
        figure(taken * 1e3),
        figure((peak() - before) / 1e6),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["all", "widths", "rules", "shapes", "memory"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="for each contestant in each case"
    )
    options = parser.parse_args()
    gpu = options.device == "cuda"
    small = [(32, 4), (128, 4), (256, 8)]
    large = [(1024, 4), (1024, 32), (1800, 40), (4096, 8), (16384, 8) if gpu else (8192, 8)]
    rules = ("hard", "semihard", "nearest-farther", "contrastive")
    cases = {
        "all": [("all", *case) for case in small + large],
        "widths": [(rule, 1024, 4, size) for rule in ("all", "semihard") for size in (512, 2048)],
        "rules": [(rule, *case) for rule in rules for case in [(1024, 4), (1800, 40), (4096, 8)]],
        "shapes": [
            ("all", 1024, None),
            ("all", 512, 256),
            ("hard", 1024, 4, 2048),
            ("hard", 1024, 512),
        ],
    }
    for table in options.tables:
        if table in cases:
            header(
                "mining",
                "N",
                "K",
                "d",
                "tercet, ms",
                "PML",
                "dense",
                "compiled",
                "Z·Zᵀ",
                "tercet ÷ Z·Zᵀ",
                "lead over PML",
                "over dense",
            )
            for case in cases[table]:
                compare(options, *case)
            continue
        header("mining", "N", "K", "ms", "MB beyond the inputs")
        dtype = "torch.bfloat16" if options.bfloat16 else "torch.float32"
        for case in [(262144, 4)] if gpu else [(32768, 8), (32768, 16384)]:
            call = f"loss.peak_memory(*{case}, 'all', {options.device!r}, {dtype})"
            subprocess.run(
                [sys.executable, "-c", f"import loss, torch; {call}"], cwd=sys.path[0], check=True
            )


if __name__ == "__main__":
    main()
