<?php

declare(strict_types=1);

namespace Selvedge\Write;

use Selvedge\Read\Callers;
use Selvedge\Read\Tables;
use Selvedge\Registry;
use Selvedge\Sql\Write;

/**
 * Listens for SQL that writes. It takes snapshots of the tables that pages read by SQL, and of WordPress's own
 * where a plugin writes them with no hook. A write to any other table costs nothing more.
 */
final class Statements
{
    private const MAX_TABLES = 1000;

    private Changes $changes;
    private Callers $callers;
    private Transaction $transaction;
    private ?Registry $registry = null;
    /** @var array<string, bool> */
    private array $isRead = [];
    /** @var array<string, Snapshots> */
    private array $snapshots = [];
    /** @var array<string, int> WordPress's tables that a plugin's SQL has written, with their site. */
    private array $unhooked = [];
    /** @var array<string, true> Tables that were written with no snapshot. */
    private array $skipped = [];
    private ?Snapshots $last = null;
    private bool $wroteContentLast = false;
    private bool $wrotePostsOrTerms = false;
    private bool $isBusy = false;

    public function __construct(Changes $changes, Callers $callers)
    {
        $this->changes = $changes;
        $this->callers = $callers;
        $this->transaction = new Transaction();
        add_filter('query', [$this, 'beforeStatement'], PHP_INT_MAX);
    }

    /**
     * @param mixed $sql
     * @return mixed The statement, unchanged.
     */
    public function beforeStatement($sql)
    {
        if ($this->isBusy || !\is_string($sql) || (!$this->last && \strncmp(\ltrim($sql), 'SELECT', 6) === 0)) {
            return $sql;
        }
        $this->isBusy = true;
        $checksCharset = $GLOBALS['wpdb']->check_current_query;
        try {
            if ($this->last && preg_match('/\bROW_COUNT\b|^\s*SHOW\s+WARNINGS/i', $sql)) {
                // It asks about the last statement, so none of ours may come between.
                $this->last->giveUp();
            }
            $this->finishLast();
            $this->transaction->follow($sql);
            if ($this->transaction->isOpen() || preg_match('/^\s*LOCK\s+TABLE/i', $sql)) {
                // It must be read before the transaction begins. Under a lock, no other table can be read at all.
                $this->registry ??= Registry::load();
            }
            $write = Write::of($sql);
            $author = $write ? $this->callers->sqlAuthor() : Callers::SELVEDGE;
            foreach ($write && $author !== Callers::SELVEDGE ? $write->tables : [] as $table) {
                $this->beforeWrite($write, $table, $author === Callers::WORDPRESS);
            }
        } catch (\Throwable $error) {
            $this->changes->everything('unknown');
        }
        self::restoreCharsetCheck($checksCharset);
        $this->isBusy = false;
        return $sql;
    }

    /** Whether the last statement that wrote was one to posts, terms, their fields, or a table that pages read. */
    public function wroteContentLast(): bool
    {
        return $this->wroteContentLast;
    }

    /**
     * Whether the request's writes can be why a transient is dropped. If they cannot, it was made from more than was
     * seen, such as a value that its plugin had kept from earlier in the request.
     *
     * @param array<string, string[]> $sources What the transient was made from.
     */
    public function mayHaveWrittenAny(array $sources): bool
    {
        $tables = preg_replace('/ .*/s', '', $sources[Tables::ROWS] ?? []);
        return $this->wrotePostsOrTerms || array_intersect($tables, array_keys($this->snapshots));
    }

    public function isInTransaction(): bool
    {
        return $this->transaction->isOpen();
    }

    /** @return TableChange[] What has been written since the last call. */
    public function take(): array
    {
        $this->finishLast();
        $tables = [];
        foreach (array_keys($this->snapshots + $this->skipped) as $name) {
            $table = new TableChange((string) $name);
            // A page that undoes its own writes would purge itself at each render.
            $withPassing = !$this->changes->rendersPage();
            $table->rows = isset($this->snapshots[$name]) ? $this->snapshots[$name]->rows($withPassing) : null;
            $table->isComplete = $table->rows !== null && !isset($this->skipped[$name]);
            $table->unhookedIn = $this->unhooked[$name] ?? null;
            $tables[] = $table;
        }
        $this->registry = null;
        $this->isRead = $this->snapshots = $this->unhooked = $this->skipped = [];
        return $tables;
    }

    /**
     * `$wpdb->insert()` checks each value against its own column, and turns off the check of the whole statement
     * against the table's narrowest charset. Any query of ours turns that on again, and it would refuse a valid write.
     *
     * @param mixed $checks
     */
    private static function restoreCharsetCheck($checks): void
    {
        $set = static function ($database) use ($checks): void {
            $database->check_current_query = $checks;
        };
        // The property is protected.
        \Closure::bind($set, null, $GLOBALS['wpdb'])($GLOBALS['wpdb']);
    }

    private function finishLast(): void
    {
        $last = $this->last;
        $this->last = null;
        if ($last) {
            $last->afterWrite();
        }
    }

    private function beforeWrite(Write $write, string $table, bool $isWordPress): void
    {
        if (count($this->isRead) >= self::MAX_TABLES) {
            $this->changes->everything('unknown');
            return;
        }
        $coreName = CoreRows::name($table);
        // WordPress's hooks tell of its own. A statement that joins transients to their timeouts drops expired ones.
        if ($coreName === 'options' && ($isWordPress || !$write->isPlain) && $write->isOfTransients()) {
            return;
        }
        if (!Relevance::table($table)) {
            $this->wroteContentLast = false;
            return;
        }
        $this->registry ??= Registry::load();
        $this->isRead[$table] ??= (bool) $this->registry->shapes($table);
        // WordPress's hooks do not say whether a user's row has changed, and it saves that with each preference.
        $isUnhooked = $coreName !== null && (!$isWordPress || $coreName === 'users') && $write->verb !== 'ALTER';
        if ($isUnhooked) {
            $this->unhooked[$table] = get_current_blog_id();
        }
        if ($isUnhooked || $this->isRead[$table]) {
            $this->last = $this->snapshots[$table] ??= new Snapshots($table, $this->transaction);
            // What another connection has written, or has locked, cannot be told through ours.
            $this->callers->usesOtherConnection() ? $this->last->giveUp() : $this->last->beforeWrite($write);
        } else {
            $this->skipped[$table] = true;
        }
        $isContent = (bool) preg_match('/^(post|term)/', (string) $coreName);
        $this->wrotePostsOrTerms = $this->wrotePostsOrTerms || $isContent;
        $this->wroteContentLast = $coreName === null ? $this->isRead[$table] : $isContent;
    }
}
