"""UNet 3+ at paper size, against its plain form: the same weights, precision, memory format and folding.

The two forms take turns, and each gets its median time.
"""

import argparse
import copy
import statistics
import time
from functools import partial

import torch

from unetkit import networks
from unetkit.networks.enlarged import use_plain_form
from unetkit.networks.fold import fold_batch_norm
from unetkit.util.hardware import Machine


def predict(network, image, precision):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        return network.outputs(image).heads[-1].float()  # not gated, so that there is something to compare


def train(network, image, precision):
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        heads = network.outputs(image).heads
    sum(head.float().mean() for head in heads).backward()
    network.zero_grad()
    return heads[-1].detach().float()


def race(runs, repeats, clock):
    """Median seconds of each run, and the relative difference between their results."""
    first, second = (run() for run in runs)  # also the warm-up
    seconds = [[], []]
    for _ in range(repeats):
        for times, run in zip(seconds, runs, strict=True):
            start = clock()
            run()
            times.append(clock() - start)
    return *map(statistics.median, seconds), float((first - second).norm() / first.norm())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256, help="side of the image")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", choices=["float32", "bf16"], default=["float32", "bf16"])
    parser.add_argument("--cpu-time", action="store_true", help="one thread's CPU time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.cpu_time:
        torch.set_num_threads(1)

    Machine.find("cpu")  # sets the allocator up as every command does, for both forms
    torch.manual_seed(0)
    ours = networks.create("unet3+", 3, 1, preset="paper").to(memory_format=torch.channels_last)
    plain = copy.deepcopy(ours)
    use_plain_form(plain)
    image = torch.randn(1, 3, options.size, options.size).contiguous(memory_format=torch.channels_last)
    jobs = {
        "predict": (predict, [fold_batch_norm(plain), fold_batch_norm(ours)]),
        "forward and backward": (train, [plain, ours]),
    }
    print(f"{options.size}², batch 1, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Job | Precision | Plain, s | Ours, s | Ratio | Relative difference |\n|---|---|---|---|---|---|")
    for name, (job, pair) in jobs.items():
        for precision in options.precisions:
            runs = [partial(job, network, image, precision) for network in pair]
            slow, fast, error = race(runs, options.repeats, clock)
            print(f"| {name} | {precision} | {slow:.2f} | {fast:.2f} | {slow / fast:.2f}× | {error:.0e} |")


if __name__ == "__main__":
    main()
