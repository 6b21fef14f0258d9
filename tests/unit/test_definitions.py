import json

import pydantic
import pytest
import yaml
from support import EXAMPLE_STUDY

import omop_dml as od
from omop_dml.extract.snomed import looks_like_snomed

SMALLEST = """\
name: Small
exposures:
  a: {concepts: [1]}
  b: {concepts: [2]}
reference: a
outcomes:
  y: {concepts: [3]}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="study.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return od.load_study(tmp_path / name)

    return load


def test_defaults(load):
    study = load(SMALLEST)
    assert study.population == od.Population(prior_observation_days=365, common_period=True)
    assert (study.population.min_age, study.indication, study.seed) == (None, None, 0)
    assert (study.follow_up.start_day, study.follow_up.horizon_days) == (1, 365)
    assert study.methods == ("offset_dml", "aipw", "iptw")
    assert study.exposures["a"].descendants


def test_a_study_is_frozen(load):
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        load(SMALLEST).follow_up.start_day = 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(load, encoding):
    text = EXAMPLE_STUDY.read_text().replace("First-line", "Première ligne 🙂")
    expected = load(text)
    assert load(text.replace("\n", "\r\n").encode(encoding)) == expected
    as_json = json.dumps(yaml.safe_load(text), indent="\t")
    assert load(as_json.encode(encoding), "study.json") == expected


def test_a_study_survives_its_own_dump(load):
    study = load(SMALLEST + "population: {first_index_date: 20200131}\nnegative_controls: [4, 4]")
    assert str(study.population.first_index_date) == "2020-01-31"
    assert study.negative_controls == (4,)
    assert load(study.model_dump_json(), "study.json") == study


def test_yaml_guesses_no_types(load):
    text = SMALLEST.replace("Small", "2024").replace("  y:", "  no:").replace("[3]", "[010]")
    study = load(text + "negative_controls: 9007199254740993")
    assert (study.name, study.outcomes["no"].concepts) == ("2024", (10,))
    assert study.negative_controls == (2**53 + 1,)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("populaton: {}", r"line 8: unknown key 'populaton'. Did you mean 'population'\?"),
        ("follow_up:\n  horizon: 30", r"line 9: follow_up: .* Did you mean 'horizon_days'\?"),
        ("follow_up:\n  horizon_days:", "line 9: follow_up.horizon_days has no value"),
        ("follow_up: {start_day: 9, horizon_days: 3}", "horizon_days is before start_day"),
        ("follow_up: {start_day: -1}", "greater than or equal to 0"),
        ("follow_up: {horizon_days: 1 year}", "valid integer.*'1 year'"),
        ("population: {min_age: 70, max_age: 20}", "min_age is beyond max_age"),
        ("population: {last_index_date: 01/02/2020}", "like 2020-12-31"),
        ("methods: [offset-dml]", r"Did you mean 'offset_dml'\?"),
        ("methods: []", "at least 1"),
        ("reference: b", "line 8: 'reference' is given twice"),
        ("  y: {concepts: [4]}", "line 8: 'y' is given twice"),
        ("indication: {concepts: []}", "no concept is listed"),
        ("indication: {concepts: [0]}", "no matching concept"),
        ("indication: {concepts: [L40.5]}", "not a concept id.*codes"),
        ("indication: {concepts: [1.5]}", "valid integer"),
        ("indication: {concepts: [99999999999999999999]}", "less than"),
        ("indication: {codes: [156370009]}", "lacks its vocabulary"),
        ("indication: {atlas: file.json}", "line 8: indication: .*file.json: No such file"),
        ("indication: [1, 2]", "keys with values are needed here, as in {concepts: "),
        ("population: {prior_outcome: keep}", "as in {exclude: ...}. The others are lookback_days"),
        ("analyses: [main, short]", "line 8: analyses: keys with values"),
        (
            "analyses:\n  main:\n  short: {seed: 1}",
            "analyses.main has no value. Give one, write {}",
        ),
        ("indication: {concepts: [1}", "line 8: not valid YAML"),
        ("\tseed: 1", "line 8: not valid YAML"),
    ],
)
def test_errors_name_the_cause(load, extra, message):
    with pytest.raises(od.DefinitionError, match=message):
        load(SMALLEST + extra)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (SMALLEST.replace("reference: a", "reference: A"), "s.yaml", "Did you mean 'a'"),
        (SMALLEST.replace("name: Small\n", ""), "s.yaml", "name: this key is required"),
        (SMALLEST.replace("  b: {concepts: [2]}\n", ""), "s.yaml", "exposures: at least 2"),
        (SMALLEST.replace("Small", "é").encode("cp1252"), "s.yaml", "Save it as UTF-8"),
        ("", "s.yaml", "holds no keys"),
        ('{"name": "a",\n"name": "b"}', "s.json", "'name' is given twice"),
        ('{"name": "a",\n}', "s.json", "not valid JSON"),
    ],
)
def test_errors_of_whole_files(load, content, name, message):
    with pytest.raises(od.DefinitionError, match=message):
        load(content, name)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{k}: &a{k} [{f'*a{k - 1},' * 9}]\n" for k in range(1, 12))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("#" * 6_000_000, "s.yaml", "bytes"),
        ("a: " + "[" * 100_000, "s.yaml", "nested"),
        ("[" * 100_000, "s.json", "nested"),
        ("a: &a [*a]", "s.yaml", "nested"),
        (ALIASES, "s.yaml", "values"),
    ],
    ids=["size", "yaml depth", "json depth", "cycle", "aliases"],
)
def test_limits(load, content, name, message):
    with pytest.raises(od.DefinitionError, match=message):
        load(content, name)


def test_snomed_codes_are_told_by_their_form():
    codes = [19514005, 410482007, 33339001, 156370009, 10629311000119107, 387381009, 74474003]
    assert all(map(looks_like_snomed, codes))
    assert not any(looks_like_snomed(code + 1) for code in codes)
    assert not any(map(looks_like_snomed, [1305058, 192671, 40319772, 81931, -156370009]))


STUDY_WITH = """name: S
exposures: {{a: {{concepts: 1}}, b: {{concepts: 2}}}}
reference: b
outcomes: {{o: {outcome}}}
negative_controls: {controls}
"""


def study_with(folder, outcome="{concepts: 3}", controls="[]"):
    (folder / "s.yaml").write_text(STUDY_WITH.format(outcome=outcome, controls=controls))
    return od.load_study(folder / "s.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'cohortId,cohortName,outcomeConceptId\r\n1,"Ménière, left",70\r\n\r\n2,,80\r\n,,\r\n',
        "sep=;\nOur controls\nConcept ID;Concept Name\n70;Ménière, left\n80\n70;Ménière, left",
        '70,"Ménière, left"\n80',
    ],
)
def test_negative_controls_from_a_list(tmp_path, text, encoding):
    (tmp_path / "c.csv").write_bytes(text.encode(encoding))
    study = study_with(tmp_path, controls="c.csv")
    assert study.negative_control_names == {70: "Ménière, left"}
    assert study == study_with(tmp_path, controls="[70, 80]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\nRash", "lists no concept"),
        ("1,70\n2,80", "lists no concept"),
        ("concept_id\n4.31E+07", "is not a concept id"),
        ('concept_id,name\n1,"open', "not valid CSV"),
    ],
)
def test_a_list_that_is_refused(tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(od.DefinitionError, match=message):
        study_with(tmp_path, controls="c.csv")


def test_a_concept_set_from_atlas_as_csv_or_as_windows_json(tmp_path):
    (tmp_path / "set.csv").write_text(
        "Concept Set ID,Name,Concept ID,Concept Name,Exclude,Descendants,Mapped\n"
        "9,Bleeds,22,Bleed,false,true,false\n9,Bleeds,221,Gastric,TRUE,false,false\n"
    )
    items = (
        '{"items": [{"concept": {"CONCEPT_ID": 22, "CONCEPT_NAME": "Sjögren\u2019s"}, '
        '"includeDescendants": true}, {"concept": {"CONCEPT_ID": 221}, "isExcluded": true}]}'
    )
    (tmp_path / "set.json").write_bytes(items.encode("cp1252"))
    assert study_with(tmp_path, "{atlas: set.csv}") == study_with(tmp_path, "{atlas: set.json}")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"C:\Users\x@y\cdm does not exist", None),
        ("ICD10CM:K92 in /home/x@y/study.yaml", None),
        ("D:/x@y/cdm", None),
        ("postgresql://me:s3 c/r@t@host/db", "postgresql://me:***@host/db"),
        ("me:secret@host/db does not exist", "me:***@host/db does not exist"),
    ],
)
def test_only_passwords_are_blanked(text, shown):
    assert str(od.DatabaseError(text)) == (shown or text)
