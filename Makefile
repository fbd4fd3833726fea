# Each target does its own set-up: it uses $(PYTHON) if that has the dependencies, else .venv.
PYTHON ?= python3
export KERNELCUP_HOME ?= $(CURDIR)/leaderboard

# $(call python,EXTRAS) opens a shell command that runs a Python with those extras.
python = python=$$($(PYTHON) scripts/environment.py $(1)) && "$$python"
KERNELCUP = $(call python) -m kernelcup
DEV = $(call python,$(DEV_EXTRAS))
DEV_EXTRAS = dev server fleet

# A path with spaces is one file; otherwise the words are several.
files = $(if $(shell test -e "$(1)" && echo one),$(2) "$(1)",$(foreach file,$(1),$(2) "$(file)"))
PROBLEM_FLAG = $(if $(PROBLEM),-p "$(PROBLEM)")

.PHONY: help eval submit leaderboard serve records test lint

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

eval: ## Check and time a file: [FILE=] [PROBLEM=] [MODE=] [VS=] [ARGS=]
	@$(call python) eval.py $(call files,$(FILE)) $(PROBLEM_FLAG) $(if $(MODE),--mode $(MODE)) \
		$(call files,$(VS),--vs) $(ARGS)

submit: ## Rank files, or with no FILE the shipped entries: [FILE=] [PROBLEM=] [ARGS=]
	@$(KERNELCUP) submit $(call files,$(FILE)) $(PROBLEM_FLAG) $(ARGS)

leaderboard: ## Show the boards: [PROBLEM=] [ARGS=]
	@$(KERNELCUP) board $(if $(PROBLEM),"$(PROBLEM)") $(ARGS)

serve: ## Host a competition on this machine: [PORT=] [COMPETITION=] [BROKER=] [ARGS=]
	@python=$$($(PYTHON) scripts/environment.py server $(if $(BROKER),fleet)) && exec "$$python" \
		-m kernelcup serve $(if $(PORT),--port $(PORT)) $(if $(BROKER),--broker "$(BROKER)") \
		$(if $(COMPETITION),--competition "$(COMPETITION)") $(ARGS)

records: submit ## On a GPU: submit, then rewrite the records and the docs' tables: [PROBLEM=]
	@$(call python) -m benchmarks.records write $(PROBLEM)

test: ## Run the tests; those that need a GPU are skipped without one: [ARGS=]
	@for tool in redis-server chromium; do command -v $$tool >/dev/null || \
		echo "The tests that need $$tool are skipped; to run them: apt-get install $$tool"; done
	@unset KERNELCUP_HOME; export OMP_NUM_THREADS=1; $(DEV) -m pytest -n auto --maxprocesses 4 \
		--dist loadfile $(ARGS)

# Every problem has its own `task` and `reference`, so each is type-checked apart, with its entries.
lint: ## Run ruff, mypy and the check of import layers
	@$(DEV) -m ruff check . && "$$python" -m ruff format --check .
	@$(DEV) -m mypy kernelcup scripts *.py $(wildcard benchmarks/*.py)
	@for folder in problems/*/ benchmarks/probe/; do \
		$(DEV) -m mypy $$(find $$folder leaderboard/entries/$$(basename $$folder) \
			-name '*.py' 2>/dev/null) || exit 1; \
	done
	@$(DEV) -c 'from importlinter.cli import lint_imports_command as lint; lint()'
