//! Backs a schema up to a file and restores it, with Postgres's own `pg_dump`, `pg_restore` and `psql`.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Read, Seek, Write},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    inspect,
    programs::{self, Programs},
    schema::{self, SchemaError},
};
use crate::{
    config::{ConnInfo, Secret},
    store::{Database, Role, Sql},
};

const CLIENT_PROGRAMS: &[&str] = &["pg_dump", "pg_restore", "psql"];
const CACHE: &str = "cow_cache";
/// How a file in `pg_dump`'s custom format begins.
const MAGIC: &[u8] = b"PGDMP";
/// `pg_restore` 17 and later begin with this line, which older servers refuse.
const NEWER_SETTING: &[u8] = b"SET transaction_timeout = 0;";

/// Drops everything in the first schema of the search path. The schema itself stays, with its grants and extensions.
const EMPTY_THE_SCHEMA: &str = "do $$
    declare
        statement text;
    begin
        for statement in
            select format('drop %s if exists %s cascade', type, identity)
            from pg_depend d, pg_identify_object(classid, objid, 0)
            where (refclassid, refobjid) = ('pg_namespace'::regclass, quote_ident(current_schema())::regnamespace)
              and type in ('table', 'view', 'materialized view', 'sequence', 'type', 'function')
              and not exists (select from pg_depend where (classid, objid, deptype) = (d.classid, d.objid, 'e'))
        loop
            execute statement;
        end loop;
    end $$;";

/// Writes a consistent snapshot of the schema and of `cow_cache`. An indexer may keep writing meanwhile.
pub async fn back_up(database: &Database, url: &Secret, file: &Path) -> Result<()> {
    match schema::check(database).await {
        Ok(()) | Err(SchemaError::Older(..) | SchemaError::Newer(..)) => {}
        Err(error) => return Err(error.into()),
    }
    let is_replaceable = |file: &Path| file.metadata().is_ok_and(|it| it.is_file() && it.len() == 0) || is_backup(file);
    ensure!(
        !file.exists() || is_replaceable(file),
        "{} exists and is not a backup: choose another name",
        file.display()
    );

    let version = "select current_setting('server_version_num')::integer / 10000 as major";
    let server = database.pool(Role::Maintenance, 1).column::<u32>(version, &[]).await?[0];
    let fitting = Programs::installed(CLIENT_PROGRAMS).filter(|programs| programs.major >= server);
    let programs = fitting.min_by_key(|programs| programs.major).with_context(|| missing_programs(server))?;

    // Dump into a temporary file, so that a failure leaves an older backup intact. Only its owner can read such a file,
    // which protects the webhooks' secrets.
    let folder = std::path::absolute(file)?.parent().context("the backup needs a file's name")?.to_owned();
    let unfinished =
        tempfile::NamedTempFile::new_in(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    let mut dump = connected(&programs, "pg_dump", url)?;
    dump.args(["--format=custom", "--encoding=UTF8", "--no-publications", "--no-subscriptions", "--schema", CACHE]);
    programs::run(dump.arg(format!("--schema=\"{}\"", database.schema)).arg("--file").arg(unfinished.path()))?;
    unfinished.persist(file)?;
    Ok(File::open(folder)?.sync_all()?)
}

pub struct RestoreOptions {
    pub overwrite: bool,
    pub without_webhooks: bool,
}

/// A backup file whose table of contents has been read.
pub struct Backup<'a> {
    file: &'a Path,
    programs: Programs,
    /// A line such as `218; 1259 16390 TABLE public token postgres` for each object.
    contents: String,
}

impl<'a> Backup<'a> {
    pub fn open(file: &'a Path, schema: &str) -> Result<Self> {
        File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(is_backup(file), "{} was not written by `cow-indexer backup`", file.display());
        let newest = Programs::installed(CLIENT_PROGRAMS).max_by_key(|programs| programs.major);
        let programs = newest.with_context(|| missing_programs(17))?;
        let contents = programs::run(programs.command("pg_restore").arg("--list").stdin(File::open(file)?))?;
        let backup = Self { file, programs, contents };
        let saved = backup.tables().find(|(_, table)| *table == "cow_indexer_schema").map(|(schema, _)| schema);
        match saved {
            Some(saved) if saved == schema => Ok(backup),
            Some(saved) => bail!("the backup is of the schema `{saved}`: set DATABASE_SCHEMA to that name"),
            None => bail!("{} holds no tables of cow-indexer", file.display()),
        }
    }

    /// Each table's schema and name.
    fn tables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.contents.lines().filter_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, _, _, "TABLE", schema, name, ..] if schema != "DATA" => Some((schema, name)),
            _ => None,
        })
    }

    /// Restores the backup in one transaction. An existing `cow_cache` is kept, since other deployments may share it.
    pub async fn restore(&self, database: &Database, url: &Secret, options: &RestoreOptions) -> Result<()> {
        let (name, db) = (&database.schema, database.pool(Role::Maintenance, 1));
        let found = inspect::inspect(database, &[]).await.map_err(SchemaError::from)?;
        if let Some(unfit) = found.unfit_properties(database.max_connections).into_iter().next() {
            return Err(unfit.into());
        }
        let tables: Vec<String> =
            db.column("select tablename from pg_tables where schemaname = $1 order by 1", &[name]).await?;
        let is_known = |table: &str| schema::has_had_table(table) || self.tables().any(|saved| saved == (name, table));
        let (known, foreign): (Vec<_>, Vec<_>) = tables.into_iter().partition(|table| is_known(table));
        ensure!(
            known.is_empty() || options.overwrite,
            "the schema `{name}` already has tables, so nothing was changed: pass --overwrite to replace them"
        );
        ensure!(
            known.is_empty() || foreign.is_empty(),
            "the schema `{name}` has tables that are neither cow-indexer's nor in the backup ({}), so nothing was \
             changed: move them to another schema",
            foreign.join(", ")
        );
        ensure!(
            !schema::has_leader(&db, name).await?,
            "a cow-indexer is indexing into the schema `{name}`, so nothing was changed: stop it first"
        );

        let restores_cache = found.cache.tables == 0;
        let mut before =
            format!("{}; set client_min_messages = warning; set search_path = \"{name}\";", schema::LOCK_SCHEMA);
        for namespace in [&found.own, &found.cache].into_iter().filter(|namespace| !namespace.exists) {
            before += &format!("create schema \"{}\";", namespace.name);
        }
        if !known.is_empty() {
            before += EMPTY_THE_SCHEMA;
        }
        let after = format!(
            "do $$ begin
                 if (select version from \"{name}\".cow_indexer_schema) > {} then
                     raise 'the backup was made by a newer cow-indexer: upgrade this one';
                 end if;
             end $$;
             commit;",
            schema::version()
        );
        let is_wanted = |line: &&str| match Vec::from_iter(line.split(' '))[..] {
            [_, _, _, "SCHEMA", ..] | [_, _, _, "COMMENT", "-", "SCHEMA", ..] => false,
            [_, _, _, "TABLE", "DATA", _, table, ..] if table.starts_with("webhook") => !options.without_webhooks,
            ref words => restores_cache || !words.contains(&CACHE),
        };
        let wanted = Vec::from_iter(self.contents.lines().filter(is_wanted)).join("\n");
        self.run_script(url, &before, &wanted, &after).context("the restore failed, and nothing was changed")?;
        // Without statistics the planner would treat every table as empty until autovacuum ran.
        db.execute("analyze", &[]).await?;
        Ok(())
    }

    /// Pipes `before`, the `wanted` objects and `after` into `psql`. If the file is damaged, `after` is never sent, so
    /// nothing is committed.
    fn run_script(&self, url: &Secret, before: &str, wanted: &str, after: &str) -> Result<()> {
        let mut list = tempfile::NamedTempFile::new()?;
        list.write_all(wanted.as_bytes())?;
        let mut errors = tempfile::tempfile()?;
        let mut reader = self.programs.command("pg_restore");
        reader.args(["--no-owner", "--no-privileges", "--no-tablespaces", "--file=-", "--use-list"]).arg(list.path());
        let mut reader =
            reader.stdin(File::open(self.file)?).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn()?;
        let mut writer = connected(&self.programs, "psql", url)?;
        writer.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]);
        let mut writer = writer.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(errors.try_clone()?).spawn()?;

        let script = BufReader::new(reader.stdout.take().expect("it is piped"));
        let mut input = BufWriter::new(writer.stdin.take().expect("it is piped"));
        let copied = (|| {
            writeln!(input, "{before}")?;
            for line in script.split(b'\n') {
                let line = line?;
                if line != NEWER_SETTING {
                    input.write_all(&line)?;
                    input.write_all(b"\n")?;
                }
            }
            std::io::Result::Ok(())
        })();
        let is_whole = reader.wait()?.success() && copied.is_ok() && writeln!(input, "{after}").is_ok();
        drop(input);
        if writer.wait()?.success() && is_whole {
            return Ok(());
        }
        let mut said = Vec::new();
        errors.rewind()?;
        errors.take(2_000).read_to_end(&mut said)?;
        // Report only the first line. Later ones quote the failing row, which can hold a webhook's secret.
        bail!("{}", String::from_utf8_lossy(&said).lines().next().unwrap_or("psql or pg_restore was interrupted"))
    }
}

fn is_backup(file: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    file.is_file() && File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC
}

fn missing_programs(major: u32) -> String {
    format!(
        "this needs pg_dump, pg_restore and psql of the server's version or later: install them \
         (`apt install postgresql-client-{major}`, `brew install postgresql@{major}`), or put them on PATH"
    )
}

/// Builds a command for one of libpq's programs, with our connection settings. The password goes in the environment,
/// because other users can read a process's arguments.
fn connected(programs: &Programs, name: &str, url: &Secret) -> Result<Command> {
    let mut info = ConnInfo::parse(url.expose()).map_err(anyhow::Error::msg)?;
    let mut command = programs.command(name);
    command.envs(info.take("password").map(|password| ("PGPASSWORD", password)));
    let has_root_file = std::env::home_dir().is_some_and(|home| home.join(".postgresql/root.crt").is_file());
    match info.get("sslmode") {
        Some("no-verify") => info.set("sslmode", "require"),
        // Without a root file we trust the system's authorities, which libpq does only when it is told to.
        Some("verify-ca" | "verify-full") if info.get("sslrootcert").is_none() && !has_root_file => {
            info.set("sslmode", "verify-full");
            info.set("sslrootcert", "system");
        }
        _ => {}
    }
    let pair = |(name, value): (&str, &str)| format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"));
    command.args(["--no-password", "--dbname", &String::from_iter(info.iter().map(pair))]);
    Ok(command)
}
