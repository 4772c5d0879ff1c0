"""Vowpal Wabbit fitting one logistic model. The first run converts the text file to a binary cache."""

import sys

from vowpalwabbit import Workspace

data_path, pass_count = sys.argv[1:]
options = ["--loss_function=logistic", "--holdout_off", "--quiet", "--cache", f"--passes={pass_count}"]
Workspace(arg_list=[f"--data={data_path}", *options]).finish()
