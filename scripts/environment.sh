# Sourced with a name and extras: makes .venv-NAME in the checkout, installs into it, activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -d ".venv-$1" ] || "${PYTHON:-python3}" -m venv ".venv-$1"
source ".venv-$1/bin/activate"
python -m pip install --quiet --editable ".[$2]"
