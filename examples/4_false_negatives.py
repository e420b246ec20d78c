"""A wrong label makes an image the negative of its own identity.

What does that cost, and who tells?
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
from lab import GREEN, RED, options, panels, save

import tercet

IDENTITIES, SAMPLES, SHARES = (
    (40, 2000, [0.1]) if options.small else (200, 50_000, [0, 0.1, 0.3, 0.5])
)
logging.getLogger("tercet").setLevel("WARNING")
cost, finding = panels(2)

with tempfile.TemporaryDirectory() as scratch:
    root, random, scores = Path(scratch), np.random.default_rng(0), []
    tercet.draw_symbols(root / "known", range(IDENTITIES), 12)
    tercet.draw_symbols(root / "new", range(1000, 1000 + IDENTITIES), 6)
    paths = np.array([str(path) for path in sorted(root.glob("known/*/*"))])
    for share in SHARES:
        labels, wrong = np.arange(len(paths)) // 12, random.random(len(paths)) < share
        labels[wrong] = (labels[wrong] + random.integers(1, IDENTITIES, wrong.sum())) % IDENTITIES
        table = root / "labels.csv"
        table.write_text(
            "path,label\n" + "".join(map('"{}",{}\n'.format, paths, labels, strict=True)), "utf-8"
        )
        run = tercet.train(table, root / f"model-{share}", preset="glyphs", samples=SAMPLES)
        scores.append(100 * tercet.evaluate(root / "new", run.model).map)
        print(
            f"{share:.0%} wrong labels: mAP {scores[-1]:.1f}% on new, rightly labelled identities"
        )
        if share == 0.1:
            suspects = tercet.check(table, model=run.model).wrong_labels
            real = np.isin([each.path for each in suspects], paths[wrong])
            print(
                f"  check lists {len(real)} images, with {real.sum()} of the {wrong.sum()} wrong "
                "ones"
            )
            finding.plot(real.cumsum(), color=GREEN, label="in check's order")
            finding.plot(share * np.arange(len(real)), "--", color=RED, label="at random")

cost.plot(100 * np.array(SHARES), scores, "o-", color=GREEN)
cost.set(
    title="What wrong labels cost", xlabel="% of labels wrong", ylabel="mAP on new identities, %"
)
finding.set(title="Finding the wrong 10%", xlabel="images looked at", ylabel="wrong labels found")
finding.legend(frameon=False)
save()
