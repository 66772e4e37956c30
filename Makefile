BIN := .venv/bin

.PHONY: setup demo airflow test lock

setup: .venv/installed
	@sh scripts/ensure_java.sh .venv/java
	@$(BIN)/python -m absa_jobs.class_archive examples/dumps || \
	echo "Spark's classes could not be archived. It will work, but start more slowly."

.venv/installed: .python-version pyproject.toml constraints.txt $(wildcard dags/*.py)
	@sh scripts/create_venv.sh .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[torch,airflow,dev]'
	@touch $@

demo: setup
	rm -rf demo-output
	$(BIN)/python examples/shop.py demo-output/dumps
	$(BIN)/absa run demo-output/dumps --config examples/absa.toml
	@echo
	@$(BIN)/absa query --config examples/absa.toml \
	"select product_id, category, polarity, aspect, opinion from triplets order by opinion_id limit 12"
	@echo
	@$(BIN)/absa report --config examples/absa.toml --output demo-output/report.html

airflow: setup
	@test -d airflow-home/inbox || { mkdir -p airflow-home && cp -Rp examples/dumps airflow-home/inbox; }
	$(BIN)/absa airflow start --home airflow-home

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Pins what is installed now.
lock: setup
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools | sed 's/+.*//' > constraints.txt
