# For .github/workflows/ in a firmware repository that holds the model, its export, a test log, and plant2c in tools/.
name: model
on: [push, pull_request]
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install ./tools/plant2c
      - name: The committed C is that of the committed model
        run: plant2c export model.json -o lib/model --check
      - name: It matches the reference, fits the chip, and predicts the plant
        run: >-
          plant2c verify lib/model --max-flash 4k --max-ram 512 --max-instructions 2000
          --log logs/test.csv --max-rmse 0.5 --junit model.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: model-results
          path: model.xml
