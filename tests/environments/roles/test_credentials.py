from hypothesis import given
from hypothesis import strategies as st

from swe_flywheel.environments.candidates.commits import candidate_from
from swe_flywheel.environments.roles.credentials import credentials_in, remove_credentials
from swe_flywheel.environments.statements.leaks import LeakDetector
from swe_flywheel.infra.storage.blobs import Blobs
from tests.environments.projects import BASE
from tests.repositories import tree

KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "A" * 64


def test_credentials_are_told_by_name_or_content_and_code_is_never_one():
    secret = dict.fromkeys([".env.test", "ci/id_ed25519", "a.p12", ".aws/credentials", "secrets.yaml"], "x")
    hinted = "prod.env", "env.test", ".flaskenv", ".env.sh", ".envs/.production/.django", "k8s/app-secrets.prod.yml"
    secret |= dict.fromkeys([*hinted, "deploy/aws_credentials", "token.json"], "DB_PASSWORD=hunter22")
    secret |= dict.fromkeys(["secrets/db.txt", "secret.key"], "correct-horse\n")
    secret |= {"tls/server.pem": KEY, "account.json": repr(KEY), ".docker/config.json": "{}"}
    plain = dict.fromkeys([".env.example", "id_rsa.pub", "pkg/secrets.py", "pkg/credentials.py", "ca.pem"], "x")
    plain |= {"pkg/defaults.env": "A=1", "pkg/rules/secrets.yaml": "- id: aws", "password.html": "token=abcdefgh"}
    assert credentials_in(tree(secret | plain | {"pkg/keys.py": repr(KEY)})) == list(secret)


def test_only_credentials_that_tests_need_are_kept():
    files = dict.fromkeys([".env", "conf/signing.pem", "ops/root.pem", "tests/keys/a.pem"], KEY)
    code = {"pkg/__init__.py": "A, B = 'conf/signing.pem', '.env'", "ops/deploy.py": "'root.pem'"}
    assert credentials_in(remove_credentials(tree(BASE | files | code)).tree) == [
        "conf/signing.pem",
        "tests/keys/a.pem",
    ]


def test_a_credential_among_a_recipes_test_files_is_kept():
    assert "ops/root.pem" in remove_credentials(tree(BASE | {"ops/root.pem": KEY}), ["ops/*.pem"]).tree


@given(st.sampled_from(["AKIA", "ghp_", "xoxb-"]), st.text("ABCXYZ0189", min_size=15, max_size=30))
def test_equal_tokens_get_one_dummy_of_the_same_shape(prefix, secret):
    token = f"{prefix}Z{secret}"
    masked = remove_credentials(tree({"a.py": f"A = '{token}'", "b.cfg": token})).tree
    dummy = masked["b.cfg"].data.decode()
    assert dummy != token and len(dummy) == len(token) and masked["a.py"].data == f"A = '{dummy}'".encode()


@given(st.text("abcXYZ0189", min_size=20, max_size=40))
def test_cleaning_a_tree_again_changes_nothing(secret):
    cleaned = remove_credentials(tree({"a.py": f"A = 'ghp_Z{secret}'", "run.sh": f"PASSWORD=1{secret}"})).tree
    assert remove_credentials(cleaned).tree == cleaned


def test_npms_settings_keep_only_the_hosts_of_their_registries():
    settings = "@acme:registry = https://me:hunter22@npm.example.invalid/hunter22/\n"
    settings += "//npm.example.invalid/:_auth=hunter22\n"
    cleaned = remove_credentials(tree({".npmrc": settings})).tree
    assert cleaned == tree({".npmrc": "@acme:registry=https://npm.example.invalid/\n"})
    assert remove_credentials(cleaned).tree == cleaned


def test_a_password_in_a_deployment_script_is_masked():
    script = "export AWS_SECRET_ACCESS_KEY=wJalr0XUtnFEMI/K7MDENG\nexport PASSWORD=postgres\n"
    masked = remove_credentials(tree({"deploy/push.sh": script})).tree["deploy/push.sh"].data.decode()
    assert "K7MDENG" not in masked and len(masked) == len(script) and masked.endswith("=postgres\n")


def test_a_credential_that_gold_deletes_is_in_no_patch(tmp_path):
    blobs, gold = Blobs(str(tmp_path)), tree(BASE)
    start = gold | tree({".env.test": "PASSWORD=hunter22", "old.py": ""})
    assert list(blobs.get_json(candidate_from(blobs, "", "commit", "", start, gold, ["old.py"]).delta)) == ["old.py"]


def test_a_statement_may_not_show_a_credentials_value():
    files = tree(BASE | {".env.test": "HOST=localhost\nAPI_TOKEN=a-long-secret\n"})
    detector = LeakDetector(files, files)
    assert detector.is_safe("gives 'localhost'") and not detector.is_safe("gives 'a-long-secret'")
