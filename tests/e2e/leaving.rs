//! The steps of `docs/install.md`, run as they are written there.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use crate::support::home::{CLAUDE, CODEX, output, path, read, snapshot, trommel, write};
use crate::support::{Conversation, Format, Setup, eventually};

#[test]
fn the_pages_steps_leave_nothing_of_trommel_behind() {
    let page = include_str!("../../docs/install.md");
    let steps =
        page.split_once("## Removing it").unwrap().1.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let mut setup = Setup::new().env("TROMMEL_LISTEN", "127.0.0.1:0").env("ANTHROPIC_API_KEY", "key");
    setup.data_dir.set_file_name("trommel");
    let (home, programs) = (path(&setup, ""), path(&setup, "bin"));
    fs::create_dir(&programs).unwrap();
    let manager = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/manager.sh");
    for (name, program) in [("trommel", env!("CARGO_BIN_EXE_trommel")), ("systemctl", manager), ("rm", "/bin/rm")] {
        symlink(program, programs.join(name)).unwrap();
    }
    let setup = setup.env("PATH", programs.display());
    write(&setup, CLAUDE, "{\"model\": \"opus\"}\n");
    write(&setup, ".claude.json", "{\n  \"mcpServers\": {}\n}\n");
    write(&setup, CODEX, "model = 'a'\n");
    write(&setup, "calls", "");
    let before = snapshot(&setup);

    let mut install = setup.command(&["service", "install"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("the service is started", || read(&setup, "calls").contains("restart"));
    let proxy = setup.start();
    assert!(install.wait().unwrap().success());
    for command in ["attach claude", "attach codex", "attach opencode", "attach pi dsh", "setup"] {
        trommel(&proxy, command, 0);
    }
    proxy.forward(&Conversation::new(Format::Messages).shell("ls", "a").request());
    write(&proxy, ".cache/trommel/models/all-MiniLM-L6-v2/model.onnx", "weights");
    let setup = proxy.kill();
    assert!(trommel(&setup, "doctor", 1).contains("installed, but not running"));

    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", steps]).env_clear().env("HOME", &home).env("XDG_DATA_HOME", &home).env("PATH", &programs);
    output(shell.current_dir(&home), 0);
    assert!(read(&setup, "calls").contains("disable --now"));
    assert!(!setup.data_dir.exists() && !programs.join("trommel").exists());
    let mut after = snapshot(&setup);
    after.retain(|path, text| text.is_some() || before.contains_key(path) || path.ends_with("trommel"));
    assert_eq!(after, before);
}
