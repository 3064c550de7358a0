"""Takes a few GRPO steps on examples from `metaopt data generate`, rewarded by their rubrics.

    pip install torch trl datasets
    python examples/grpo.py examples/autodata/sample.jsonl -c examples/autodata/judge.toml

The sizes suit a CPU. The Autodata paper trains a 4B model, in groups of 8.
"""

import argparse
import tempfile

import torch
from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer

from metaopt import rubric_reward

GROUP = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a file from `metaopt data generate`")
    parser.add_argument("-c", "--config", default="metaopt.toml", help="names the judges")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=40, help="the longest answer")
    parser.add_argument("--save", help="a folder for the trained model")
    args = parser.parse_args()

    with rubric_reward(args.config) as reward, tempfile.TemporaryDirectory() as scratch:
        trainer = GRPOTrainer(
            model=args.model,
            reward_funcs=reward,
            train_dataset=load_dataset("json", data_files=args.data, split="train"),
            args=GRPOConfig(
                output_dir=scratch,
                max_steps=args.steps,
                num_generations=GROUP,
                per_device_train_batch_size=GROUP,
                max_completion_length=args.tokens,
                learning_rate=1e-5,
                use_cpu=not torch.cuda.is_available(),
                bf16=False,
                activation_checkpointing=False,
                logging_steps=1,
                save_strategy="no",
                report_to="none",
            ),
        )
        watched = next(trainer.model.parameters())
        before = watched.detach().clone()
        trainer.train()

    for step in trainer.state.log_history:
        if "reward" in step:
            print(
                f"Step {step['step']}: reward {step['reward']:.3f}, spread"
                f" {step['reward_std']:.3f}, gradient norm {step['grad_norm']:.2f}"
            )
    print(f"The first layer's weights moved by up to {(watched - before).abs().max():.1e}.")
    if args.save:
        trainer.save_model(args.save)


if __name__ == "__main__":
    main()
